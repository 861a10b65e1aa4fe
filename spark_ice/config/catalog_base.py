"""What every catalog has: a warehouse, its storage, and raw properties."""

from __future__ import annotations

from pydantic import Field, model_validator

from spark_ice.common.options import public
from spark_ice.config.model import Location, Properties, Settings, present, scheme
from spark_ice.config.storage import S3, Azure, Gcs, Oss

_STORE_OF_SCHEME = {
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    **dict.fromkeys(("abfs", "abfss", "wasb", "wasbs"), "azure"),
    "gs": "gcs",
    "oss": "oss",
}
_FILE_IO = {
    "s3": "org.apache.iceberg.aws.s3.S3FileIO",
    "gcs": "org.apache.iceberg.gcp.gcs.GCSFileIO",
    "azure": "org.apache.iceberg.azure.adlsv2.ADLSFileIO",
    "oss": "org.apache.iceberg.aliyun.oss.OSSFileIO",
}


@public
class BaseCatalog(Settings):
    """The settings that all types of catalog share."""

    type: str
    warehouse: Location | None = None
    s3: S3 | None = None
    gcs: Gcs | None = None
    azure: Azure | None = None
    oss: Oss | None = None
    cache: bool = False
    """Iceberg's table cache. With it on, a session can miss other writers' commits."""
    properties: Properties = Field(default_factory=dict)
    """Raw Iceberg catalog properties. They win over the generated ones."""
    hadoop: Properties = Field(default_factory=dict)
    """Raw Hadoop and Hive settings for this catalog alone."""
    pyiceberg: Properties = Field(default_factory=dict)
    """Raw properties for PyIceberg alone."""

    @model_validator(mode="after")
    def _check_raw_properties(self) -> BaseCatalog:
        for key in ("type", "catalog-impl"):
            if key in self.properties:
                raise ValueError(f'{key} can\'t be a raw property. For a class, write type = "custom" and impl = "..."')
        if (s3 := self._s3()) and s3.role_arn and not s3.effective_region:
            raise ValueError("s3.role_arn needs a region. Add s3.region")
        return self

    @property
    def stores(self) -> list[str]:
        """The object stores in use, the warehouse's first: "s3", "gcs", "azure" or "oss"."""
        found = [_STORE_OF_SCHEME.get(scheme(self.properties.get("warehouse", self.warehouse)))]
        found += [store for store, io in _FILE_IO.items() if getattr(self, store) or io in self.properties.values()]
        return list(dict.fromkeys(filter(None, found)))

    def iceberg_properties(self, *, sdk_v1: bool = False) -> dict[str, str]:
        """The catalog's properties, as Java Iceberg names them. It commits nothing."""
        settings = present({"type": self.type, "warehouse": self.warehouse, "io-impl": self._file_io()})
        s3 = self._s3()
        others = [store for store in (self.gcs, self.azure, self.oss) if store]
        hadoop = s3.hadoop_properties(sdk_v1=sdk_v1) if s3 else {}
        settings |= s3.iceberg_properties() if s3 else {}
        for store in others:
            settings |= store.iceberg_properties()
            hadoop |= store.hadoop_properties()
        settings |= {f"hadoop.{key}": value for key, value in hadoop.items()}
        settings |= self._own_properties()
        if "catalog-impl" in settings:
            del settings["type"]
        return settings | {f"hadoop.{key}": value for key, value in self.hadoop.items()} | self.properties

    def _s3(self) -> S3 | None:
        return self.s3 or (S3() if "s3" in self.stores else None)

    def _file_io(self) -> str | None:
        stores = self.stores
        if not stores:
            return None
        if len(stores) > 1 or (self.warehouse and scheme(self.warehouse) not in _STORE_OF_SCHEME):
            return _FILE_IO["oss"] if stores[0] == "oss" else "org.apache.iceberg.io.ResolvingFileIO"
        return _FILE_IO[stores[0]]

    def _own_properties(self) -> dict[str, str]:
        return {}
