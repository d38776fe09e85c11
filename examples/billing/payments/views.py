"""Shows a payment, and refunds it."""

from django import forms
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from narrows import App, NarrowsError, NotApplied

from .models import Payment, Refund


class Declined(NotApplied):
    """The refund is not possible, and nothing was changed."""


class RefundForm(forms.Form):
    ticket = forms.IntegerField(min_value=1, max_value=2**31 - 1)
    cents = forms.IntegerField(min_value=1)


@App("billing", wait=0).write(target="payment/{payment_id}", summary="Refund {cents} cents for ticket {ticket}")
@transaction.atomic(durable=True)
def refund(payment_id: int, ticket: int, cents: int) -> int:
    """Give a customer money back."""
    payment = Payment.objects.select_for_update().get(pk=payment_id)
    if Refund.objects.filter(ticket=ticket).exists():
        raise Declined(f"Ticket {ticket} has had its refund.")
    if cents > payment.left_cents:
        raise Declined(f"Only {payment.left_cents} cents are left.")
    payment.refunded_cents += cents
    payment.save()
    refund_id: int = Refund.objects.create(payment=payment, ticket=ticket, cents=cents).pk
    return refund_id


@require_GET
def show_payment(request: HttpRequest, payment_id: int) -> JsonResponse:
    payment = get_object_or_404(Payment, pk=payment_id)
    return JsonResponse({"cents": payment.cents, "refunded_cents": payment.refunded_cents})


@require_POST
def create_refund(request: HttpRequest, payment_id: int) -> JsonResponse:
    payment, form = get_object_or_404(Payment, pk=payment_id), RefundForm(request.POST)
    if not form.is_valid():
        return JsonResponse({"error": "Invalid", "detail": form.errors}, status=400)
    ticket, cents = form.cleaned_data["ticket"], form.cleaned_data["cents"]
    try:
        refund_id = refund.using(key=f"{payment.pk}/{ticket}/{cents}")(payment.pk, ticket, cents).receipt
    except NarrowsError as error:
        return JsonResponse({"error": type(error).__name__, "detail": str(error)}, status=409)
    return JsonResponse({"refund": refund_id}, status=201)
