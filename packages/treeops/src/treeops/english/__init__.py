"""What treeops knows of English words. The lists are model-written, and spelling is American."""
