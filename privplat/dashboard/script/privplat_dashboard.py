"""What Streamlit runs. It puts this folder on the import path, so nothing else may live here."""

from privplat.dashboard.app import main

main()
