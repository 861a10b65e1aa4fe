# PySpark, spark-ice and JupyterLab. Build from the repository's root:
#   docker build -f docker/Dockerfile -t spark-ice .
FROM python:3.11-slim-bookworm

# Spark's launch scripts call ps.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

# PySpark is 450 MB: in a layer of its own, it is not fetched again when the source changes.
RUN pip install --no-cache-dir "pyspark>=4.1,<4.2" jupyterlab
COPY . /opt/spark-ice
RUN pip install --no-cache-dir "/opt/spark-ice[postgres,demo]"

RUN useradd --create-home --uid 1000 ice
USER ice
WORKDIR /home/ice

EXPOSE 8888 4040
CMD ["jupyter", "lab", "--ip=0.0.0.0", "--port=8888", "--no-browser"]
