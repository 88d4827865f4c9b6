"""The steps that several commands share, which connect config, execution and tracking."""
