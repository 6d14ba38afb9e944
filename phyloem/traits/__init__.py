"""The evolution of discrete traits on a fixed tree: ancestral states and expected transitions."""
