"""Headless Chromium, in which any error or Content Security Policy violation fails the test."""

import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

TIMEOUT_MS = 60_000


@pytest.fixture
async def page():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Chromium is missing: `make test` installs it"
    expect.set_options(timeout=TIMEOUT_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(TIMEOUT_MS)
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
        await browser.close()
    assert not errors
