"""Reports and trees as HTML, for notebooks and for one self-contained page."""
