"""Finding a node for an allocation: a free one, or one that moves or evictions can free."""
