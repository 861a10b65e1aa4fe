"""One module per kind of job, named as the file's `kind`. Each has its `Job` subclass in `JOB`."""
