"""Finding where a bug begins, ends or changes along an ordered axis, whatever the axis holds."""
