"""The former name of `RegionDecoder`."""

from prefetchd.data.seek.regions import RegionDecoder as Decoder

__all__ = ["Decoder"]
