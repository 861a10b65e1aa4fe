"""Opens a table and reads its manifests, each once. The rules for one entry run while it is decoded."""
