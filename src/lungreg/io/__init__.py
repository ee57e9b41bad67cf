"""Files and other libraries' images in, `geometry` objects out, and back."""
