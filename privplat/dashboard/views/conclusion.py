import streamlit as st

from privplat.conclusion.conclusion import conclude
from privplat.dashboard import pages
from privplat.storage.results import SettingResults


def show(results: SettingResults) -> None:
    st.html(pages.answer(conclude(results)))
