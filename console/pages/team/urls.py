from django.urls import path

from console.pages.team import channels, mine, people

urlpatterns = [
    path("", mine.my_settings, name="settings"),
    path("channels/", channels.channel_list, name="channels"),
    path("people/", people.people_list, name="people"),
]
