"""The models. `registry` lists them."""
