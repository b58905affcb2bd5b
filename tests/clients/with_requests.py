import sys

import requests

for url in sys.argv[1:]:
    print(requests.get(url, timeout=60).status_code)
