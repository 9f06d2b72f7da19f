# The browser that the console is tested in. Playwright drives this one, and downloads none of its own.
command -v chromium >/dev/null || apt_install chromium fonts-dejavu-core
