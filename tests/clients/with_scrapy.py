import sys

import scrapy
from scrapy.crawler import CrawlerProcess

statuses = {}


class Pages(scrapy.Spider):
    name = "pages"
    start_urls = sys.argv[1:]

    def parse(self, response):
        statuses[response.url] = response.status


process = CrawlerProcess(
    {"HTTPERROR_ALLOW_ALL": True, "LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": False}
)
process.crawl(Pages)
process.start()
for url in sys.argv[1:]:
    print(statuses.get(url))
