"""The commands about fastrec itself."""
