"""Lets a program in a clone import `cluster.cluster`, as release 0.1 did, as its first import."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
