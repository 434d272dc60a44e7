"""Search for counted (Hawkes-style excitation) rules by column generation."""
