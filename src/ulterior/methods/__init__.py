"""What to optimise, and the certificate that it is done. Methods know no kind of world."""
