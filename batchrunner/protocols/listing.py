from batchrunner.protocols.limits import listing_for, read_listings

__all__ = ["listing_for", "read_listings"]
