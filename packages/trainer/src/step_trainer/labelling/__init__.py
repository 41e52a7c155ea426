"""What to label next: `suggest`, the sentences that it reads, and those that it leaves out."""
