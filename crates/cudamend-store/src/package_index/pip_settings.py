"""Prints the indexes that this interpreter's pip is set to, as the lines of a requirements file."""

from pip._internal.commands import create_command

options, _ = create_command("install").parse_args([])
if not options.no_index:
    print("--index-url", options.index_url)
    for address in options.extra_index_urls:
        print("--extra-index-url", address)
for address in options.find_links:
    print("--find-links", address)
