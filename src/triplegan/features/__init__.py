"""Classification on frozen features: extraction, the feature cache, and fitting the head."""
