import http.client
import sys
import urllib.parse

for url in map(urllib.parse.urlsplit, sys.argv[1:]):
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.netloc)
    connection.request("GET", url.path)
    print(connection.getresponse().status)
