import uuid

from django.db import migrations, models

import approvals.states


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Allowance",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rule_key", models.CharField(max_length=64)),
                ("count", models.PositiveIntegerField(default=0)),
                ("total", models.TextField(default="0")),
            ],
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=60, unique=True)),
                ("kind", models.CharField(max_length=16)),
                ("locked", models.TextField()),
                ("from_rung", models.PositiveSmallIntegerField(default=0)),
                ("lease", models.PositiveIntegerField(default=0)),
                ("leased_until", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("failed_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rung", models.PositiveSmallIntegerField()),
                ("people", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Escalation",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("kind", models.CharField(max_length=24)),
                ("state", models.CharField(default=approvals.states.EscalationState["OPEN"], max_length=16)),
                ("owner", models.CharField(blank=True, max_length=150)),
                ("summary", models.TextField()),
                ("text", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("choice", models.CharField(blank=True, max_length=16)),
                ("reason", models.TextField(blank=True)),
                ("resolved_by", models.CharField(blank=True, max_length=200)),
                ("resolved_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Exclusion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ],
        ),
        migrations.CreateModel(
            name="Freeze",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.CharField(blank=True, max_length=100)),
                ("tool", models.CharField(blank=True, max_length=100)),
                ("reason", models.TextField()),
                ("frozen_at", models.DateTimeField()),
                ("in_flight", models.TextField()),
                ("lifted_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Request",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("number", models.PositiveSmallIntegerField()),
                ("place", models.PositiveIntegerField(null=True)),
                ("group", models.TextField(blank=True)),
                ("requires", models.TextField()),
                ("judged_under", models.CharField(blank=True, max_length=32)),
                ("state", models.CharField(default=approvals.states.RequestState["PENDING"], max_length=16)),
                ("reason", models.TextField(blank=True)),
                ("text", models.TextField()),
                ("digest", models.CharField(max_length=64)),
                ("summary", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("decide_by", models.DateTimeField()),
                ("changed_at", models.DateTimeField()),
                ("changed_by", models.CharField(max_length=200)),
                ("root_job", models.CharField(max_length=100)),
                ("voteless", models.TextField()),
                ("has_approvals", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Measured",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("job", models.CharField(max_length=100)),
                ("ended_at", models.DateTimeField()),
                ("cohorts", models.BigIntegerField()),
                ("tally", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("is_test", models.BooleanField(default=False)),
                ("state", models.CharField(default="waiting", max_length=8)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField()),
                ("climbed", models.PositiveSmallIntegerField(default=0)),
                ("due_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Rulebook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.PositiveIntegerField()),
                ("state", models.CharField(default=approvals.states.RulebookState["PROPOSED"], max_length=16)),
                ("text", models.TextField()),
                ("reason", models.TextField()),
                ("proposed_at", models.DateTimeField()),
                ("decided_at", models.DateTimeField(null=True)),
                ("answer", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Subtotal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.CharField(max_length=100)),
                ("before", models.DateTimeField()),
                ("tally", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Vote",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("standing", models.PositiveIntegerField()),
                ("digest", models.CharField(max_length=64)),
                ("decision", models.CharField(max_length=16)),
                ("narrow", models.TextField()),
                ("narrow_as_sent", models.TextField(default="{}")),
                ("narrowed", models.BooleanField(default=False)),
                ("valid_for", models.PositiveIntegerField(null=True)),
                ("reason", models.TextField(blank=True)),
                ("self_approved", models.BooleanField()),
                ("at", models.DateTimeField()),
            ],
        ),
    ]
