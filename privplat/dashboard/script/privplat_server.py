"""What Streamlit serves: the pages, behind the check on who asks."""

import streamlit as st
from starlette.middleware import Middleware

from privplat.dashboard.access import OwnPagesOnly
from privplat.dashboard.server import SCRIPT

app = st.App(SCRIPT, middleware=[Middleware(OwnPagesOnly)])
