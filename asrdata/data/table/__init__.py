"""A corpus as columns, from which any row can be fetched by its number."""

from asrdata.data.table.opening import read_table as read_table
from asrdata.data.table.table import Origin as Origin
from asrdata.data.table.table import Table as Table
