"""The one model of a picture: where its pixels lie, what their values mean, and how files give and take them."""
