"""The corpora that `prepare` knows. A new one is a module with a `RECIPE`, and a line here."""

# The modules are imported only when they are used, so that `--help` stays quick.
RECIPE_MODULES = {
    "librispeech": "asrdata.corpora.librispeech",
    "an4": "asrdata.corpora.an4",
    "aishell": "asrdata.corpora.aishell",
    "musan": "asrdata.corpora.musan",
    "folder": "asrdata.corpora.folder",
}
