"""Programs get tied tokens by OAuth."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("principals", "0004_agents_for_people"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="client",
            field=models.CharField(blank=True, default="", max_length=64),
        ),
        migrations.AddField(
            model_name="token",
            name="refresh_by",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="refresh_digest",
            field=models.CharField(blank=True, default="", max_length=64),
        ),
        migrations.AddField(
            model_name="token",
            name="refresh_family",
            field=models.CharField(blank=True, db_index=True, default="", max_length=64),
        ),
        migrations.CreateModel(
            name="Authorization",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("client", models.CharField(max_length=64)),
                ("label", models.CharField(blank=True, max_length=60)),
                ("job", models.CharField(blank=True, max_length=100)),
                ("path", models.CharField(blank=True, max_length=110)),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("is_spent", models.BooleanField(default=False)),
                ("user_code", models.CharField(blank=True, max_length=8)),
                ("address", models.CharField(blank=True, max_length=64)),
                ("redirect_uri", models.TextField(blank=True)),
                ("code_challenge", models.CharField(blank=True, max_length=128)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "person",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="authorizations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="principals.token"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("user_code", ""), _negated=True),
                        fields=("user_code",),
                        name="a_code_is_one_login",
                    )
                ],
            },
        ),
    ]
