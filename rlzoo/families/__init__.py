"""What the algorithms of one family share, and the parts that gin adds to them."""
