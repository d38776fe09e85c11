"""The gateway's stages. `engine.gateway` puts them in order."""
