"""What the commands `verify` and `tree` share: their options, their targets and their output."""
