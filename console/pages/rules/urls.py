"""The routes under /rules/."""

from django.urls import path

from narrows_server.console.pages.rules import draft_page, editor, hook_page, in_force, listing, version

urlpatterns = [
    path("", listing.rule_list, name="rules"),
    path("<str:job>/", in_force.job_rules, name="job_rules"),
    path("<str:job>/versions/<int:number>/", version.version_page, name="rules_version"),
    path("<str:job>/hook/", hook_page.hook_rules, name="hook_rules"),
    path("<str:job>/draft/", draft_page.draft_page, name="rules_draft"),
    path("<str:job>/draft/rule/", editor.rule_editor, {"standing": False}, name="edit_rule"),
    path("<str:job>/draft/standing/", editor.rule_editor, {"standing": True}, name="edit_standing"),
]
