"""The engine for many machines. Temporal places and times `advance`; only task ids and delays go through it."""
