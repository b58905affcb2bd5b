import { HttpCrawler, LogLevel, log } from "@crawlee/http";

const urls = process.argv.slice(2);
const statuses = new Map();
log.setLevel(LogLevel.OFF);
const crawler = new HttpCrawler({
  additionalMimeTypes: ["*/*"],
  useSessionPool: false,
  requestHandler: ({ request, response }) => statuses.set(request.url, response.statusCode),
});
await crawler.run(urls);
for (const url of urls) console.log(String(statuses.get(url)));
