"""`python -m spark_ice` is the `spark-ice` command."""

from spark_ice.cli.main import main

if __name__ == "__main__":
    main()
