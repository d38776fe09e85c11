"""An agent's token can be tied to a person."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("principals", "0003_sign_in_reports"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="job",
            field=models.CharField(blank=True, default="", max_length=100),
        ),
        migrations.AddField(
            model_name="token",
            name="path",
            field=models.CharField(blank=True, default="", max_length=110),
        ),
        migrations.AddField(
            model_name="token",
            name="person",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="agent_tokens",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
    ]
