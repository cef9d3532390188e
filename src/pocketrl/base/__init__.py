"""What every room needs: errors, checks, reading text and sheets, and writing files whole."""
