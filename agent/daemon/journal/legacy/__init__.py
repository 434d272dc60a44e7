"""A frozen reader of snapshot formats 1 and 2, which stored the object graph of releases 0.1.0 and 0.2.0.

It imports none of the project's classes, and returns plain data in the shape of format 3. The attribute names that it
reads are those of these releases.
"""
