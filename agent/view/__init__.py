"""The web page that shows the tracker's beliefs and their reasons, live or as one file.

`timeline` keeps a stream's history and `details` describes one instant; `static/` draws both. `live` and
`server` serve them on loopback, while `report`, `scores`, `attention` and `bundle` build a report.
"""
