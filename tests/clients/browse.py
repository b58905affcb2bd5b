"""browse.py DRIVER URL...: prints each page's title, with the driver's default time-outs."""

import os
import shutil
import sys

driver, *urls = sys.argv[1:]
path = shutil.which("chromium")
flags = os.environ["OFFLINE_FLAGS"].split("|")


def with_playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path, args=flags).new_page()
        for url in urls:
            page.goto(url)
            print(page.title())


def with_selenium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = path
    for flag in ["--headless", *flags]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        for url in urls:
            chrome.get(url)
            print(chrome.title)


{"playwright": with_playwright, "selenium": with_selenium}[driver]()
