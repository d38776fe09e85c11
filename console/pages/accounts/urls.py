"""The routes under /accounts/."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from narrows_server.console.pages.accounts import client_consent, device_consent, first_sign_in, oidc, sign_in

urlpatterns = [
    path("login/", sign_in.sign_in, name="login"),
    path("confirm/", sign_in.sign_in, {"again": True}, name="confirm"),
    path("passkey/", sign_in.passkey_options, name="passkey_options"),
    path("sso/", oidc.start, name="sso"),
    path("sso/callback/", oidc.callback, name="sso_callback"),
    path("invitation/<str:secret>/", first_sign_in.invitation, name="invitation"),
    path("device/", device_consent.device_page, name="device"),
    path("authorize/", client_consent.authorize_page, name="authorize"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
