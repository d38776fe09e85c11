from django.urls import path

from console.pages.rules import listing

urlpatterns = [
    path("", listing.rule_list, name="rules"),
    path("<str:job>/", listing.rule_list, name="job_rules"),
]
