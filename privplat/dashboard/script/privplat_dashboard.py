"""What Streamlit runs. It puts this folder on the import path, so every name here starts with privplat_."""

from privplat.dashboard.app import main

main()
