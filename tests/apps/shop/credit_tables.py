from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker, validates

engine = create_engine("sqlite:///credits.db")
Session = sessionmaker(engine)
AsyncSession = async_sessionmaker(create_async_engine("sqlite+aiosqlite:///credits.db"))


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Wallet(Base):
    __tablename__ = "wallet"

    credits: Mapped[list["Credit"]] = relationship(back_populates="wallet")


class Credit(Base):
    __tablename__ = "credit"

    wallet_id: Mapped[int | None] = mapped_column(ForeignKey("wallet.id"))
    wallet: Mapped[Wallet | None] = relationship(back_populates="credits")
    payment: Mapped[str]
    cents: Mapped[int]
    pid: Mapped[int]

    @validates("cents")
    def positive(self, name, cents):
        assert cents > 0
        return cents
