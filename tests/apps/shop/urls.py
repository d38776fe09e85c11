from django.http import JsonResponse
from django.urls import path
from shop.browsing import browse
from shop.writes import try_refund

urlpatterns = [
    path("browse", lambda request: JsonResponse(browse(request.path), safe=False)),
    path("refund/<payment>", lambda request, payment: JsonResponse(try_refund(payment))),
]
