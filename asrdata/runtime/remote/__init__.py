"""Files in object storage and on web servers. Callers reach them through `runtime.storage`.

`urls` handles their names and credentials, and `permission` says which may be opened. `requests`
asks the servers through fsspec, and `files` makes seekable files of the answers. `access` travels
with a source to its workers. Importing these imports no fsspec.
"""
