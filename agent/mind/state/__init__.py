"""What the tracker stores for each stream, and how it is evicted, exported and migrated to an edited model."""
