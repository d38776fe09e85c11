"""The service's routes."""

from django.urls import path

from . import views

urlpatterns = [
    path("payments/<int:payment_id>", views.show_payment),
    path("payments/<int:payment_id>/refunds", views.create_refund),
]
