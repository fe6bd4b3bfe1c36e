"""What the commands share: flags, loading, output and the terminal."""
